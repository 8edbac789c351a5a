// Stands in for PyTorch's libc10: its caching allocator calls these two whether or not a profiler runs.
#include <cstddef>
#include <cstdint>
namespace c10
{
struct Device {
    int8_t type, index;
};
static volatile size_t latest;
__attribute__((noinline)) static void tell(size_t size)
{
    latest = size;
}
void reportMemoryUsageToProfiler(void *, int64_t, size_t allocated, size_t reserved, Device)
{
    tell(allocated), tell(reserved);
}
void reportOutOfMemoryToProfiler(int64_t, size_t allocated, size_t reserved, Device)
{
    tell(allocated), tell(reserved);
}
} // namespace c10
