# shellcheck shell=bash

_larder() {
  local current=${COMP_WORDS[COMP_CWORD]} words=("${COMP_WORDS[@]:1:COMP_CWORD-1}")
  local candidate takes_paths=false
  # bash splits --flag=value into three words.
  if [[ $current == = ]]; then
    current=
  elif ((COMP_CWORD > 1)) && [[ ${words[-1]} == = ]]; then
    unset 'words[-1]'
  fi
  # It splits org/repo:TAG too, and replaces only what follows the colon.
  local typed=${COMP_LINE:0:COMP_POINT} kept=
  typed=${typed##*[[:space:]]}
  if [[ $typed == [!-]*:* && $COMP_WORDBREAKS == *:* ]]; then
    current=$typed kept=${typed%:*}:
  fi
  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    case $candidate in
      :files) takes_paths=true ;;
      "$current"*) COMPREPLY+=("${candidate#"$kept"}") ;;
    esac
  done < <('@share@/candidates' "${COMP_WORDS[0]/#\~/$HOME}" "${words[@]}")
  if $takes_paths && [[ $current != -* ]]; then
    COMPREPLY=()
    compopt -o default
  fi
}

complete -F _larder larder
