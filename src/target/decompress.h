/* systemd-coredump compresses its files with zstd, and a core is read out of order. */
#pragma once

/* Replaces the descriptor of such a file with that of a nameless, sparse copy in $TMPDIR or /var/tmp. Returns
 * what is wrong, or NULL. */
const char *decompress_if_needed(int *fd);
