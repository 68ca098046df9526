# Completes scoria's commands, flags and choices in fish, and otherwise file names.
function __scoria_completions
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] complete $words[2..] "$last" 2>/dev/null
end
complete -c scoria -f -n '__scoria_completions | string length -q' -a '(__scoria_completions)'
