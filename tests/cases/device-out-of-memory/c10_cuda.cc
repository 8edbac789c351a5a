// Stands in for the caching allocator of a device with 1 GiB.
#include <cstddef>
#include <cstdint>
namespace c10
{
struct Device {
    int8_t type, index;
};
void reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device);
void reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device);
} // namespace c10
static const size_t capacity = 1 << 30;
static size_t allocated, next = 0x7e0000000000;
extern "C" size_t take(size_t size)
{
    if (allocated + size > capacity)
        return c10::reportOutOfMemoryToProfiler(size, allocated, capacity, {1, 0}), 0;
    c10::reportMemoryUsageToProfiler((void *)(next += capacity), size, allocated += size, capacity, {1, 0});
    return next;
}
extern "C" void give(size_t address, size_t size)
{
    c10::reportMemoryUsageToProfiler((void *)address, -size, allocated -= size, capacity, {1, 0});
}
