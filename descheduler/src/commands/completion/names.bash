
_descheduler_with_names() {
    # COMP_WORDS is split at = and : too, and contexts are often named with those.
    local line=${COMP_LINE:0:COMP_POINT} words names
    read -ra words <<<"$line"
    [[ $line == *' ' ]] && words+=('')
    words=("${words[@]/#\~/$HOME}")
    names=$("${words[0]}" completion bash -- "${words[@]}" </dev/null 2>/dev/null)
    if [[ -z $names ]]; then
        _descheduler "$@"
        return
    fi
    # Only what follows the last = is replaced.
    COMPREPLY=($names)
    COMPREPLY=("${COMPREPLY[@]##*=}")
}
complete -F _descheduler_with_names -o bashdefault -o default descheduler
