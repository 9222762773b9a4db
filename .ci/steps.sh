# Runs steps in lanes: the steps of a lane one after another, and the lanes side by side.

scratch=$(mktemp -d)
lanes=()
trap 'for lane in "${lanes[@]}"; do kill -- "-$lane" 2>/dev/null || true; done; rm -rf "$scratch"' EXIT

# step COMMAND... prints the command's output in one piece when it ends. After a failure the lane goes on.
step() {
	local start=$SECONDS log=$scratch/$BASHPID.log status verdict=ok
	say "--- started: $*" /dev/null
	# Not "|| status=$?", which would turn off set -e inside the command.
	set +e
	(set -e; "$@") >"$log" 2>&1
	status=$?
	set -e
	if ((status != 0)); then
		verdict=FAILED
		echo "--- FAILED: $*" >>"$scratch/failures"
	fi
	say "--- $verdict: $* ($((SECONDS - start)) s, at $SECONDS s)" "$log"
}

# say HEADING FILE prints both while no other lane prints.
say() {
	{
		flock 9
		echo "$1"
		cat "$2"
	} 9>"$scratch/lock"
}

# side_by_side LANE... waits for all lanes, and exits if a step has failed.
side_by_side() {
	local lane
	# Job control gives each lane a process group to kill, and keeps it from ignoring SIGINT, which tests send.
	set -m
	for lane in "$@"; do
		$lane </dev/null &
		lanes+=($!)
	done
	set +m
	for lane in "${lanes[@]}"; do
		wait "$lane" || echo "--- FAILED: a lane ended early" >>"$scratch/failures"
	done
	lanes=()
	if [[ -e $scratch/failures ]]; then
		cat "$scratch/failures"
		exit 1
	fi
}
