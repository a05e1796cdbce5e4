// Keeps a stream busy, so that what is queued behind it is still pending when the host goes on.
extern "C" __global__ void delay(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
}
