#include "threads/cpu_count.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace phi {
namespace {

std::string read_file(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "re")) {
    char chunk[512];
    while (size_t length = std::fread(chunk, 1, sizeof chunk, file)) text.append(chunk, length);
    std::fclose(file);
  }
  return text;
}

int tighter(int a, int b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

int limit_in(const std::string& folder) {
  std::string text = read_file(folder + "/cpu.max");
  if (text.empty()) {
    text = read_file(folder + "/cpu.cfs_quota_us") + read_file(folder + "/cpu.cfs_period_us");
  }
  char* rest;
  const long long quota = std::strtoll(text.c_str(), &rest, 10);  // No limit is "max" or -1.
  const long long period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? std::min((quota - 1) / period + 1, 1ll << 20) : 0;
}

// A parent's quota binds too, and a container sees its own group at the top of the mount.
int limit_along(const std::string& mount, std::string group) {
  int limit = limit_in(mount + group);
  for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
    group.resize(slash);
    limit = tighter(limit, limit_in(mount + group));
  }
  return limit;
}

int affinity_count() {
#ifdef __linux__
  cpu_set_t sets[8];
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
#endif
  return std::max(1l, sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

int cgroup_cpu_limit(const std::string& root) {
  const std::string text = read_file(root + "/proc/self/cgroup");
  int limit = 0;
  // Each line is "id:controllers:group", with no controllers in version 2.
  for (size_t start = 0, end; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    const size_t first = text.find(':', start), second = text.find(':', first + 1);
    if (first >= end || second >= end) continue;
    const std::string controllers = text.substr(first + 1, second - first - 1);
    const std::string group = text.substr(second + 1, end - second - 1);
    if (controllers.empty()) {
      limit = tighter(limit, limit_along(root + "/sys/fs/cgroup", group));
    } else if (("," + controllers + ",").find(",cpu,") != text.npos) {
      limit = tighter(limit, limit_along(root + "/sys/fs/cgroup/cpu", group));
    }
  }
  return limit;
}

int usable_cpus() {
  // Not a guarded static: a fork during its initialisation would leave the guard locked.
  static std::atomic<int> quota{-1};
  if (quota < 0) quota = cgroup_cpu_limit("");
  return tighter(quota, affinity_count());
}

}  // namespace phi
