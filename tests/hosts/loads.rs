//! Bounded loads for the limits. Each prints `held` once it has all that it wanted, and then runs its arguments.

use crate::support::Host;

/// Three processes of 50 MiB each.
const HOG: &str = r#"#!/usr/bin/python3 -S
import os, sys
done, tell = os.pipe()
for _ in range(3):
    if os.fork() == 0:
        held = b"x" * (50 << 20)
        os.write(tell, b".")
        os.read(os.pipe()[0], 1)
for _ in range(3):
    os.read(done, 1)
print("held", flush=True)
os.execvp(sys.argv[1], sys.argv[1:])
"#;

const FILL_TMP: &str = "#!/bin/sh\nhead -c 150M /dev/zero > /tmp/full && echo held && exec \"$@\"\n";

const FORK_LOOP: &str = "#!/bin/sh\nfor _ in $(seq 40); do sleep 600 & done\necho held\nexec \"$@\"\n";

/// Two processes that use half a second of CPU time each. Prints how many CPUs that took on average.
const SPIN: &str = r#"#!/usr/bin/python3 -S
import os, time
start, child = time.monotonic(), os.fork()
until = time.process_time() + 0.5
while time.process_time() < until:
    pass
if child:
    os.wait()
    print(1 / (time.monotonic() - start))
"#;

pub fn host() -> Host {
    let loads = [("hog", HOG), ("fill-tmp", FILL_TMP), ("fork-loop", FORK_LOOP), ("spin", SPIN)];
    loads.iter().fold(Host::new(), |host, (name, script)| host.executable(&format!("work/{name}"), script))
}
