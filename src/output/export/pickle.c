#include "output/export/pickle.h"

#include "base/text.h"

#define PROTOCOL 2

/* By the names that Python's pickletools gives them. */
enum opcode {
    PROTO = 0x80,
    STOP = '.',
    MARK = '(',
    LONG1 = 0x8a,
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPENDS = 'e',
    EMPTY_DICT = '}',
    SETITEMS = 'u',
    LONG_BINPUT = 'r',
    LONG_BINGET = 'j',
};

static void put_little_endian(FILE *out, uint64_t number, size_t size)
{
    for (size_t i = 0; i < size; i++)
        fputc((uint8_t)(number >> (8 * i)), out);
}

void pickle_begin(FILE *out)
{
    fputc(PROTO, out);
    fputc(PROTOCOL, out);
}

void pickle_end(FILE *out)
{
    fputc(STOP, out);
}

/* The format's numbers have a sign, so the highest bit of the last byte must be clear. */
void pickle_number(FILE *out, uint64_t number)
{
    number = MIN(number, (uint64_t)INT64_MAX);
    size_t size = 1;
    while (size < sizeof(number) && number >> (8 * size - 1))
        size++;
    fputc(LONG1, out);
    fputc((int)size, out);
    put_little_endian(out, number, size);
}

void pickle_text(FILE *out, const char *text)
{
    char *valid = text_printable(text);
    fputc(BINUNICODE, out);
    put_little_endian(out, strlen(valid), sizeof(uint32_t));
    fputs(valid, out);
    free(valid);
}

void pickle_begin_list(FILE *out)
{
    fputc(EMPTY_LIST, out);
    fputc(MARK, out);
}

void pickle_end_list(FILE *out)
{
    fputc(APPENDS, out);
}

void pickle_continue_list(FILE *out)
{
    fputc(APPENDS, out);
    fputc(MARK, out);
}

void pickle_begin_dict(FILE *out)
{
    fputc(EMPTY_DICT, out);
    fputc(MARK, out);
}

void pickle_end_dict(FILE *out)
{
    fputc(SETITEMS, out);
}

void pickle_number_item(FILE *out, const char *key, uint64_t number)
{
    pickle_text(out, key);
    pickle_number(out, number);
}

void pickle_text_item(FILE *out, const char *key, const char *text)
{
    pickle_text(out, key);
    pickle_text(out, text);
}

void pickle_remember(FILE *out, uint32_t number)
{
    fputc(LONG_BINPUT, out);
    put_little_endian(out, number, sizeof(number));
}

void pickle_recall(FILE *out, uint32_t number)
{
    fputc(LONG_BINGET, out);
    put_little_endian(out, number, sizeof(number));
}
