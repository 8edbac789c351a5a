// A serialization library. Version 2 has one more member, in front.
#include <string>
namespace wire
{
struct Schema {
    const char *name;
    int fields;
};
struct Message {
#if WIRE_VERSION == 2
    void *arena = nullptr;
#endif
    const Schema *schema = nullptr;
    long payload = 0;
};
int EncodedSize(const Message &message);
std::string Serialize(const Message &message);
} // namespace wire
