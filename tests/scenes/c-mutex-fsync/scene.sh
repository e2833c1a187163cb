mkfifo flushes
exec 3<> flushes
start bin/journal entries <&3 > said
SERVER=$PID
await grep -q ready said
(sleep 2; echo; sleep 1.5; echo) >&3 &
watch 0.2 -p "$SERVER"
