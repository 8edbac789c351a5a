/* Unpacks a core file that systemd-coredump has compressed with zstd. A core is read out of order, which a
 * compressed stream does not allow. */
#pragma once

/* If the file is compressed, closes `*fd` and replaces it with the descriptor of a nameless, sparse copy in
 * $TMPDIR or /var/tmp. Returns NULL, or a constant text that says what is wrong. Either way the caller closes
 * `*fd`, unless that is -1. */
const char *decompress_if_needed(int *fd);
