complete -c reprieve -a '(set -l words (commandline -opc); reprieve complete-ids "$words[2]" "$words[-1]" 2>/dev/null)'
complete -c reprieve -l session -l to -l from -r -a '(set -l words (commandline -opc); reprieve complete-ids "$words[2]" "$words[-1]" 2>/dev/null)'
