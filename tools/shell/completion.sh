# shellcheck shell=bash
# Completes the trainer's keys and values in bash.
complete -o default -o nospace -C 'trainer --complete' trainer
