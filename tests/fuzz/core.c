/* A core file, and all that is read through it. Random changes seldom hit the heap, so heap.c aims at that.
 */
#include "core_examination.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    examine_core_file(input_file_of(bytes, size).fd, NULL, NULL);
    return 0;
}
