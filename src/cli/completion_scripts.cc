#include "base/error.h"
#include "cli/completion.h"

namespace plimsoll {
namespace {

// Bash breaks words at = and : too, so the line is split again, and each answer loses the part that
// bash counts as earlier words.
constexpr std::string_view kBash = R"sh(# Completion of plimsoll, for bash.
_plimsoll() {
  local line=${COMP_LINE:0:COMP_POINT} words answers answer
  read -a words <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  local earlier=${words[-1]%"$2"}
  mapfile -t answers < <("${words[0]/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
  COMPREPLY=()
  for answer in "${answers[@]:1}"; do
    answer=${answer%%$'\t'*}
    printf -v answer %q "${answer#"$earlier"}"
    COMPREPLY+=("$answer")
  done
  local option action
  case ${answers[0]-} in
    files) option=default action=file ;;
    folders) option=dirnames action=directory ;;
    *) return 0 ;;
  esac
  if ((${#COMPREPLY[@]} == 0)); then
    compopt -o $option
  else
    mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -A $action -- "$2")
  fi
}
complete -F _plimsoll plimsoll
)sh";

constexpr std::string_view kZsh = R"sh(#compdef plimsoll
_plimsoll() {
  local -a answers described
  local answer outcome=1 program=${(Q)words[1]}
  answers=("${(@f)$("${program/#\~\//$HOME/}" __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
  for answer in "${(@)answers[2,-1]}"; do
    described+=("${${answer//:/\\:}/$'\t'/:}")
  done
  _describe plimsoll described && outcome=0
  [[ $PREFIX == -*=* ]] && compset -P 1 '*='
  case $answers[1] in
    files) _files && outcome=0 ;;
    folders) _files -/ && outcome=0 ;;
  esac
  return outcome
}
# As a file in $fpath it is itself the function, and is called to complete.
if [[ $funcstack[1] == _plimsoll ]]; then
  _plimsoll "$@"
else
  compdef _plimsoll plimsoll
fi
)sh";

constexpr std::string_view kFish = R"sh(# Completion of plimsoll, for fish.
function __plimsoll_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l answers ($program __complete $words[2..] "$typed" 2>/dev/null)
    string join \n -- $answers[2..]
    # A command that has no completions gets those of files.
    switch "$answers[1]"
        case files
            complete --do-complete "__plimsoll_paths $typed"
        case folders
            complete --do-complete "__plimsoll_paths $typed" | string match '*/'
    end
end
complete --command plimsoll --erase
complete --command plimsoll --no-files --arguments '(__plimsoll_complete)'
)sh";

}  // namespace

std::string_view completion_script(std::string_view shell) {
  if (shell == "bash") return kBash;
  if (shell == "zsh") return kZsh;
  if (shell == "fish") return kFish;
  fail_input("'{}' is not bash, zsh or fish", shell);
}

}  // namespace plimsoll
