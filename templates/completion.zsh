#compdef scoria
# Completes scoria's commands, flags and choices in zsh, and otherwise file names.
_scoria() {
  local -a found
  found=(${(f)"$(${~words[1]} complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
# It is either loaded from $fpath, or sourced.
if [[ $funcstack[1] == _scoria ]]; then _scoria "$@"; else compdef _scoria scoria; fi
