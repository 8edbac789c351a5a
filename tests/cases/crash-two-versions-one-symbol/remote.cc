#include "wire.h"
extern "C" int SendTicket()
{
    static const wire::Schema schema{"Ticket", 3};
    wire::Message message;
    message.schema = &schema;
    return wire::Serialize(message).size();
}
