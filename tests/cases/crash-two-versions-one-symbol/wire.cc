#include "wire.h"
namespace wire
{
int EncodedSize(const Message &message)
{
    return 8 * message.schema->fields;
}
#if WIRE_VERSION == 2
std::string Serialize(const Message &message)
{
    return std::string(EncodedSize(message), 'x');
}
#endif
} // namespace wire
