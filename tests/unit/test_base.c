#include "base/number_index.h"
#include "base/text.h"
#include "binary/demangle.h"
#include "binary/symbolizer.h"
#include "support.h"

static void check_text(char *actual, const char *expected)
{
    assert_string_equal(actual, expected);
    free(actual);
}

TEST(map_agrees_with_an_array)
{
    enum {
        KEYS = 500
    };
    uint64_t seed = 1, expected[KEYS] = {0};
    struct map map = {0};
    for (int step = 0; step < 50000; step++) {
        uint64_t key = 1 + random_below(&seed, KEYS - 1);
        assert_int_equal(map_get(&map, key), expected[key]);
        expected[key] = random_below(&seed, 3);
        if (expected[key])
            map_put(&map, key)->value = expected[key];
        else
            map_remove(&map, key);
    }
    map_free(&map);
}

TEST(a_number_index_finds_each_item_as_it_grows)
{
    enum {
        STEP = 97, /* so that numbers outgrow their bits before the slots run out */
        ITEMS = 5000
    };
    struct number_index index = {0};
    for (uint32_t number = STEP; number <= ITEMS * STEP; number += STEP) {
        if (!number_index_has_room(&index, number)) {
            number_index_renew(&index, number);
            for (uint32_t earlier = STEP; earlier < number; earlier += STEP)
                number_index_add(&index, hash_word(earlier), earlier);
        }
        number_index_add(&index, hash_word(number), number);
    }
    for (uint32_t number = 1; number <= ITEMS * STEP; number++) {
        uint64_t at = hash_word(number);
        uint32_t found;
        while ((found = number_index_next(&index, hash_word(number), &at)) && found != number)
            assert_int_equal(found % STEP, 0);
        assert_int_equal(found, number % STEP ? 0 : number);
    }
    number_index_free(&index);
}

TEST(text_from_a_target_cannot_steer_a_terminal)
{
    check_text(text_printable("caf\xc3\xa9 \x1b[2J\n"), "caf\xc3\xa9 \\x1b[2J\\x0a");
    check_text(text_printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2"),
               "\\xc2\\x9b \\xc0\\xaf \\xed\\xa0\\x80 \\xe2");
}

TEST(a_number_gets_the_article_that_is_spoken)
{
    const uint64_t with_an[] = {8, 11, 18, 80, 896, 8192, 11000, 80000000};
    const uint64_t with_a[] = {0, 1, 24, 110, 180, 1088, 1800, 118000};
    for (size_t i = 0; i < COUNT_OF(with_an); i++) {
        assert_string_equal(text_article(with_an[i]), "an");
        assert_string_equal(text_article(with_a[i]), "a");
    }
}

TEST(long_templates_are_shortened)
{
    check_text(text_shorten_templates("std::map<int, std::pair<a, b> >::operator<(x<y>)", 10),
               "std::map<...>::operator<(x<...>)");
    check_text(text_shorten_templates("f<int>()", 10), "f<int>()");
    check_text(demangle("_ZN5Store4dropEPc@@V1"), "Store::drop(char*)");
}

TEST(patterns_match_as_leaksanitizers_do)
{
    assert_true(text_matches("libfoo.so", "foo") && text_matches("libfoo.so", "^lib*.so$") &&
                text_matches("", "*"));
    assert_true(text_matches("abab", "ab$") && text_matches("a", "^a$"));
    assert_false(text_matches("libfoo.so", "^foo") || text_matches("libfoo.so", "foo$") ||
                 text_matches("ab", "ab*b$"));
}

TEST(a_comment_may_follow_a_value)
{
    assert_string_equal(text_trim_comment((char[]){" /spool\t# why"}), "/spool");
    assert_string_equal(text_trim_comment((char[]){"{lambda()#1}"}), "{lambda()#1}");
    assert_string_equal(text_trim_comment((char[]){"\"a # b\" # why"}), "\"a # b\"");
}

TEST(durations_and_sizes_take_units)
{
    uint64_t value;
    assert_true(text_parse_duration("1.5", &value) && value == 1500 * MILLISECOND);
    assert_true(text_parse_duration("2m", &value) && value == 120 * SECOND);
    assert_true(text_parse_size("64M", &value) && value == 64 << 20);
    assert_false(text_parse_duration("-1", &value) || text_parse_duration("nan", &value) ||
                 text_parse_duration("1e99", &value) || text_parse_size("", &value));
}
