/* javascript SIZE: has Duktape build, serialize and search objects, and prints a sum of the results. */
#include <duktape.h>
#include <stdio.h>

static const char script[] = "(function (size) {"
                             "    var kept = [], sum = 0;"
                             "    for (var i = 0; i < 2000 * size; i++) {"
                             "        var item = JSON.parse(JSON.stringify({id: i, name: 'item ' + i, parts: "
                             "Array(i % 20).join('ab')}));"
                             "        item.self = i % 5 ? null : item;"
                             "        kept[i * 7 % 3001] = item;"
                             "        sum += item.parts.replace(/b/g, item.name).split(' ').length;"
                             "    }"
                             "    return sum;"
                             "})";

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
    duk_context *context = duk_create_heap_default();
    duk_eval_string(context, script);
    duk_push_string(context, arguments[1]);
    duk_call(context, 1);
    puts(duk_to_string(context, -1));
    duk_destroy_heap(context);
    return 0;
}
