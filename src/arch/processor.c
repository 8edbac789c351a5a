#include "arch/processor.h"

#include <unistd.h>

#define LARGEST_PAGE 65536

#ifdef __aarch64__
const struct processor *processor = &arm64_processor;
#else
const struct processor *processor = &x86_64_processor;
#endif

static uint64_t chosen_page_size;

bool processor_choose(uint16_t elf_machine)
{
    static const struct processor *const known[] = {&x86_64_processor, &arm64_processor};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i]->elf_machine == elf_machine)
            processor = known[i];
    return processor->elf_machine == elf_machine;
}

uint64_t page_size(void)
{
    return chosen_page_size ? chosen_page_size : (uint64_t)getpagesize();
}

void page_size_choose(uint64_t size)
{
    if (size >= HW_PAGE && size <= LARGEST_PAGE && !(size & (size - 1)))
        chosen_page_size = size;
}
