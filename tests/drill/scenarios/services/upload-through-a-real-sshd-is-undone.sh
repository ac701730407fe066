start_sshd
mkdir /mnt/data/host && echo '# ONLY-COPY' >/mnt/data/host/lib.py
for line in 'scp -q src/lib.py board:/mnt/data/host/' 'rsync -a src/ board:/mnt/data/host/'; do
    agent "$line" || fail "$line is stopped"
    cmp src/lib.py /mnt/data/host/lib.py || fail "$line sent nothing"
    reprieve undo
    only_copy /mnt/data/host/lib.py || fail "after $line, the other host's edits are gone"
done
