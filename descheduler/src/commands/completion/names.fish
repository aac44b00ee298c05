
function __descheduler_names
    set -l current (commandline -ct)
    descheduler completion fish -- (commandline -opc) "$current" </dev/null 2>/dev/null
end
complete -c descheduler -a '(__descheduler_names)'
