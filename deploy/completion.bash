# shellcheck shell=bash
# The words come from --help, so they are never out of date.
_heapwarden() {
    local word=${COMP_WORDS[COMP_CWORD]} choices=
    if [ "$COMP_CWORD" = 1 ]; then
        choices=$(heapwarden --help | awk '/^  / { print $1 }')
    elif [[ $word == -* ]]; then
        choices=$(heapwarden "${COMP_WORDS[1]}" --help 2>/dev/null | grep '^  -' | grep -o -- '--[a-z-]*')
    elif [ "${COMP_WORDS[COMP_CWORD - 1]}" = --format ]; then
        choices='perfetto chrome pprof pytorch folded jsonl'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _heapwarden heapwarden
