/* On arm64, glibc refuses to load tcmalloc late unless the static thread-local storage is already aligned as
 * tcmalloc's is. */
__thread char aligned_tls __attribute__((aligned(64), tls_model("initial-exec")));
