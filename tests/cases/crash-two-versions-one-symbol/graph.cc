#include "wire.h"
extern "C" int GraphBytes()
{
    static const wire::Schema schema{"Graph", 5};
    wire::Message message;
    message.schema = &schema;
    return wire::EncodedSize(message);
}
