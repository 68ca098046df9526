# Completes scoria's commands, flags and choices in bash, and otherwise file names.
_scoria() {
  mapfile -t COMPREPLY < <("${COMP_WORDS[0]/#\~\//$HOME/}" complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _scoria scoria
