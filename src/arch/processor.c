#include "arch/processor.h"

#include <unistd.h>

#define LARGEST_PAGE 65536

#ifdef __aarch64__
const struct processor *processor = &arm64_processor;
#else
const struct processor *processor = &x86_64_processor;
#endif

static uint64_t chosen_page_size; /* 0 unless a core file has given one */

bool processor_choose(uint16_t elf_machine)
{
    static const struct processor *const known[] = {&x86_64_processor, &arm64_processor};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i]->elf_machine == elf_machine) {
            processor = known[i];
            return true;
        }
    }
    return false;
}

uint64_t page_size(void)
{
    return chosen_page_size ? chosen_page_size : (uint64_t)getpagesize();
}

void page_size_choose(uint64_t size)
{
    bool is_power_of_two = __builtin_popcountll(size) == 1;
    if (is_power_of_two && size >= HW_PAGE && size <= LARGEST_PAGE)
        chosen_page_size = size;
}
