// How many CPUs this process may really use.
#pragma once

#include <string>

namespace phi {

// The tightest CPU quota of the process's control groups (v1 or v2), rounded up; 0 for none.
// `root` is put before /proc and /sys.
int cgroup_cpu_limit(const std::string& root);

// The smaller of the affinity mask, as it is now, and the quota, as it was first read.
int usable_cpus();

}  // namespace phi
