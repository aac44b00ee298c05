
_descheduler_with_names() {
    local -a typed names
    typed=("${(@Q)words[1,CURRENT]}")
    typed=("${(@)typed/#\~/$HOME}")
    names=(${(f)"$($typed[1] completion zsh -- "${(@)typed}" </dev/null 2>/dev/null)"})
    if (( $#names )); then compadd -a names; else _descheduler "$@"; fi
}
compdef _descheduler_with_names descheduler
