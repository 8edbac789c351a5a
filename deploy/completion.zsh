#compdef heapwarden
# The words come from --help, so they are never out of date.
if (( CURRENT == 2 )); then
    compadd -- ${(f)"$(heapwarden --help | awk '/^  / { print $1 }')"}
elif [[ $PREFIX == -* ]]; then
    compadd -- ${(f)"$(heapwarden $words[2] --help 2>/dev/null | grep '^  -' | grep -o -- '--[a-z-]*')"}
elif [[ $words[CURRENT-1] == --format ]]; then
    compadd perfetto chrome pprof pytorch folded jsonl
elif [[ $words[2] == (attach|inspect|doctor) && $words[CURRENT-1] != -* ]]; then
    _pids
else
    _files
fi
