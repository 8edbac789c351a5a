#include <cstdio>
#include <cstdlib>
#define KEEP __attribute__((noipa))
struct Connection {
    char peer[48];
    long bytes_sent;
};
KEEP Connection *OpenConnection()
{
    return new Connection();
}
KEEP void CloseConnection(Connection *connection)
{
    delete connection;
}
KEEP void CountSent(Connection *connection)
{
    connection->bytes_sent += 512;
}
int main()
{
    puts("ready");
    fflush(stdout);
    getchar();
    Connection *connection = OpenConnection();
    CloseConnection(connection);
    CountSent(connection);
    CloseConnection(OpenConnection());
}
