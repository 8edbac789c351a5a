#include <netinet/in.h>
#include <netinet/tcp.h>

#include "binary/lock_libraries.h"
#include "support.h"
#include "target/mount_table.h"
#include "target/sockets.h"

TEST(a_path_belongs_to_the_deepest_and_latest_mount)
{
    struct mount_table table =
        mount_table_parse(must_copy("20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                                    "21 20 0:40 / /mnt/a\\040b rw shared:1 - tmpfs tmpfs rw\n"
                                    "a line that is cut - short\n"
                                    "22 21 0:41 / /mnt/a\\040b rw master:2 - nfs4 server:/export rw\n"));
    assert_int_equal(table.mounts.count, 3);
    const struct mount *share = mount_of_path(&table, "/mnt/a b/file");
    assert_ptr_equal(share, mount_with_id(&table, 22));
    assert_string_equal(share->source, "server:/export");
    assert_true(mount_is_remote(share));
    assert_false(mount_is_remote(mount_with_id(&table, 21)));
    assert_ptr_equal(mount_of_path(&table, "/mnt/a bc"), mount_with_id(&table, 20));

    char *path = mount_table_resolve(&table, -1, "/../mnt/./x/..//a b/");
    assert_string_equal(path, "/mnt/a b");
    free(path);
    mount_table_free(&table);
}

TEST(an_ipv4_connection_is_paired_with_its_end_in_an_ipv6_socket)
{
    char tcp[] = "sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid timeout inode\n"
                 "0: 0100007F:A000 0100007F:1F90 01 00000100:00000002 00:00000000 00000000 0 0 11 1\n";
    char tcp6[] = "0: 0000000000000000FFFF00000100007F:1F90 0000000000000000FFFF00000100007F:A000 01 "
                  "00000000:00000000 00:00000000 00000000 0 0 12 1\n"
                  "1: 00000000000000000000000001000000:0050 00000000000000000000000000000000:0000 0A "
                  "00000000:00000003 00:00000000 00000000 0 0 13 1\n";
    struct socket_table table = {0};
    struct map connections = {0};
    socket_table_add(&table, tcp, IPPROTO_TCP, &connections);
    socket_table_add(&table, tcp6, IPPROTO_TCP, &connections);
    const struct socket_facts *client = socket_look_up(&table, 0, 11);
    const struct socket_facts *server = socket_look_up(&table, 0, 12);
    const struct socket_facts *listener = socket_look_up(&table, 0, 13);
    assert_string_equal(client->peer, "127.0.0.1:8080");
    assert_string_equal(client->peer, server->local);
    assert_true(client->peer_inode == 12 && server->peer_inode == 11);
    assert_true(client->unsent == 256 && client->unread == 2);
    assert_string_equal(listener->local, "[::1]:80");
    assert_true(listener->state == TCP_LISTEN && !listener->peer && !listener->peer_inode);
    map_free(&connections);
    socket_table_free(&table);
}

TEST(the_locks_of_rust_and_abseil_are_known_in_each_mangling)
{
    const uint32_t mutex = FRAME_LOCK_LIBRARY | FRAME_MUTEX;
    assert_int_equal(lock_library_roles("_ZN3std3sys4unix5locks11futex_mutex5Mutex14lock_contended17h01E"),
                     mutex);
    assert_int_equal(
        lock_library_roles("_RNvMNtNtNtNtCs1_3std3sys4sync5mutex5futexNtB2_5Mutex14lock_contended"), mutex);
    assert_int_equal(lock_library_roles("_ZN4absl5Mutex4LockEv"), FRAME_LOCK_LIBRARY);
    assert_int_equal(lock_library_roles("_ZN4absl12lts_202407225Mutex4LockEv"), FRAME_LOCK_LIBRARY);
    assert_int_equal(lock_library_roles("_ZN4absl12lts_202407228OptionalINS0_5MutexEE5resetEv"), 0);
    assert_int_equal(lock_library_roles("_ZN4absl99"), 0);
    assert_int_equal(lock_library_roles("_ZN3app5Mutex14lock_contended17h01E"), 0);
}
