# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_wavetrap_global_optspecs
    string join \n h/help V/version
end

function __fish_wavetrap_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_wavetrap_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_wavetrap_using_subcommand
    set -l cmd (__fish_wavetrap_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c wavetrap -n "__fish_wavetrap_needs_command" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -s V -l version -d 'Print version'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "explain" -d 'Say why a job failed, from its logs, dumps and cores'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "run" -d 'Run a job so that its next crash or hang explains itself'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "stacks" -d 'Merge the stacks of a running job, or saved ones, and name the odd rank'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "jobs" -d 'Explain many jobs: which failures recur, and which hosts are bad'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "debug" -d 'One prompt for looking inside dumps and cores, and for driving and comparing live jobs'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "symbolize" -d 'Give the function, source line and inline chain of addresses in any vendor\'s code'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "doctor" -d 'Say what on this node would stop a capture, or what a build lacks, and the fix'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "wse" -d 'Cerebras traces, routes and symbols; stands in for sdk_debug_shell'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "dap" -d 'Be an editor\'s debugger, through the Debug Adapter Protocol on stdin and stdout'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "mcp" -d 'Serve `explain`, `jobs`, `stacks` and a read-only prompt to a coding agent, on standard input and output'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "library" -d 'Write out a library for use without `run`, and print the shell commands that load it'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "veorun" -d 'Stand in VEORUN_BIN, and run the chosen NEC VE processes under gdb'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "completions" -d 'Print a script that completes wavetrap\'s commands and options in a shell'
complete -c wavetrap -n "__fish_wavetrap_needs_command" -f -a "man-pages" -d 'Write a man page for each command'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l by -d 'Merge stacks into one tree by source line, or only by function' -r -f -a "line\t''
function\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l html -d 'Also write the report as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l dot -d 'Also write the merged stacks for Graphviz or STAT\'s viewer' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l sarif -d 'Also write the causes as SARIF, for code scanning' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l suppressions -d 'Set aside the sanitizer bugs that match a rule in this file, such as `leak:libfoo.so`' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l baseline -d 'Set aside the causes that are also in this earlier `--json` report' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l rules -d 'Also know the messages in this file, which come before the built-in ones' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l source-map -d 'Read source files that were built under OLD from NEW' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l search-path -d 'A folder with binaries, debug files or sources that were moved from another machine' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l action -d 'Print only one line for scripts: `none`, or what to do, with the hosts after `exclude_node`'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l json -d 'Write the report as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l full -d 'Print every finding, frame and thread group, not only what fits a screen'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l why -d 'Also print the rules and the lines of evidence behind each finding\'s role'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l redact -d 'Make every output safe to publish: no source text, folders, hosts, users or unknown words'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -l check -d 'Exit with status 1 if a failure was found, or else with 2 if some evidence could not be read'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand explain" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l out -d 'The evidence folder, which every node must see [default: wavetrap-JOB]' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l hang-after -d 'Report a job with no output, and no sign of progress on any rank, for this long' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l on-failure -d 'At a crash or hang, run this shell command once, with the JSON report on its standard input' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l rules -d 'Also know the messages in this file, which come before the built-in ones' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l unarmed -d 'Set nothing for these vendors or frameworks' -r -f -a "amd\t''
ascend\t''
nec\t''
nvidia\t''
pytorch\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l max-dumps -d 'Keep this many dumps for the job [default: 256, or 4 with --full-dumps]' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l max-dump-size -d 'Keep this much of dumps for the job, such as 500M or 2T' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l compute-sanitizer -d 'Run the command under NVIDIA\'s compute-sanitizer' -r -f -a "memcheck\t''
racecheck\t''
initcheck\t''
synccheck\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l ve-ranks -d 'Run under gdb only the VE processes of these ranks, such as 0,4-7' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l ve-cards -d 'Run under gdb only the VE processes on these cards' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l ve-terminal -d 'Give each of those a gdb prompt in its own window or pane' -r -f -a "xterm\t''
tmux\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l kill-on-hang -d 'If it is proven stuck, then dump its devices and end it, with exit status 124'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l dump-on-hang -d 'Dump the devices of a hung job that is to go on, though it may not survive that'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l dry-run -d 'Print what the job would be started with, and start nothing'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l precise -d 'Trade speed for an exact PC on the device'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l full-dumps -d 'Dump all of a device\'s memory, not only the state of its kernels'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l invasive-dumps -d 'Also take dumps that end the program or may fault others on its device: Ascend\'s, and CUDA\'s under MPS'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l rocm-agent -d 'Catch AMD GPU faults with our debug agent. It keeps ROCgdb out, and on older runtimes GPU cores'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l check-hip -d 'Report a double hipFree, a hipMemcpy out of bounds, or a mismatched deallocation'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -l ve-gdb -d 'Run offloaded NEC VE processes under gdb, for the stack at a fault. Any --ve option implies it'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand run" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l job -d 'A running Slurm job (JOB or JOB.STEP) or Flux job, on all its nodes' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l via -d 'Reach nodes with this command prefix, such as \'pdsh -w n[1-4]\'; may be repeated' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l collector -d 'Where wavetrap is on the job\'s nodes [default: where it is here]' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l samples -d 'Look at a running job this many times, to tell stuck from slow' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l interval -d 'The time from one sample to the next' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l timeout -d 'How long to wait for a node, beyond the time between samples' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l gdb -d 'The gdb for --gpu [default: the vendor\'s that is installed]' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l by -d 'Merge stacks into one tree by source line, or only by function' -r -f -a "line\t''
function\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l html -d 'Also write the report as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l dot -d 'Also write the merged stacks for Graphviz or STAT\'s viewer' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l sarif -d 'Also write the causes as SARIF, for code scanning' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l suppressions -d 'Set aside the sanitizer bugs that match a rule in this file, such as `leak:libfoo.so`' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l baseline -d 'Set aside the causes that are also in this earlier `--json` report' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l rules -d 'Also know the messages in this file, which come before the built-in ones' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l source-map -d 'Read source files that were built under OLD from NEW' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l search-path -d 'A folder with binaries, debug files or sources that were moved from another machine' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l gpu -d 'Add the stacks on the devices, through the vendor\'s gdb. This stops each rank for seconds'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l json -d 'Write the report as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l full -d 'Print every finding, frame and thread group, not only what fits a screen'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l why -d 'Also print the rules and the lines of evidence behind each finding\'s role'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l redact -d 'Make every output safe to publish: no source text, folders, hosts, users or unknown words'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -l check -d 'Exit with status 1 if a failure was found, or else with 2 if some evidence could not be read'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand stacks" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l html -d 'Also write the report as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l rules -d 'Also know the messages in this file, which come before the built-in ones' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l json -d 'Write the report as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l full -d 'Print every failure, with the ids of its jobs'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l redact -d 'Make every output safe to publish: no folders, hosts, users or unknown words'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -l check -d 'Exit with status 1 if a job failed, or else with 2 if some evidence could not be read'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand jobs" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -s c -l core -d 'A dump or core, as gdb and msDebug take it' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l ex -d 'Run a command; also spelt -ex' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -s x -l command -d 'Run the commands in a file' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l html -d 'Also write the comparisons as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l source-map -d 'Read source files that were built under OLD from NEW' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l search-path -d 'A folder with binaries, debug files or sources that were moved from another machine' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l batch -d 'Leave after those commands, with status 2 if one failed'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l json -d 'With --batch, write what each command said as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l check -d 'Exit with status 1 if a comparison or an assertion found a difference'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -l read-only -d 'Refuse the commands that write a file, run a program or touch a job'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand debug" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -l target -d 'Which of the file\'s code objects to use: a name such as sm_90, gfx942 or host, or a number from --list' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -l list -d 'List the file\'s code objects and their functions'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -l json -d 'Write the answers as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand symbolize" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l out -d 'The folder that evidence would go to' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l acl-json -d 'The file that your program gives to aclInit, instead of those that are found' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l enable-acl-dump -d 'Edit acl.json, keeping a backup, so that Ascend\'s exception dumps go to DIR' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l asan -d 'The build is meant for GPU AddressSanitizer, so what it lacks for that is a problem'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l json -d 'Write the checks as JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -l check -d 'Exit with status 1 if a problem was found'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "compile" -d 'Run the CSLang compiler'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "instr-trace" -d 'View instructions, tasks and uthreads (microthreads)'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "symbol-info" -d 'View symbols, routes and symbolic colors'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "wavelet-trace" -d 'View the wavelets received at a PE'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "map" -d 'Draw where a color is routed'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "follow" -d 'Follow one wavelet hop by hop: the first that matches the options'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "profile" -d 'Count the cycles of each source line'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "stops" -d 'Show where each PE stopped, and what it last received'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and not __fish_seen_subcommand_from compile instr-trace symbol-info wavelet-trace map follow profile stops perfetto" -f -a "perfetto" -d 'Export tasks, source lines, microthreads and wavelets as a timeline for Perfetto'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from compile" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -f -a "tasks" -d 'Show a list of tasks for a PE'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -f -a "trace" -d 'Show the instruction trace for a PE'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from instr-trace" -f -a "uthreads" -d 'Show a list of uthreads for a PE'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l each-pe -d 'List every PE by itself, however many are alike'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -l all-symbols -d 'Include the symbols that the compiler made for itself'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -f -a "show" -d 'Show routes, colors and symbols'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -f -a "show-colors" -d 'Show colors and tasks'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -f -a "show-routes" -d 'Show routes and switches'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from symbol-info" -f -a "show-symbols" -d 'Show symbols'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l color -d 'Color to filter by; may be given several times' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l fmt -d 'Display format' -r -f -a "i16\t''
f16\t''
f32\t''
i16\,f16\t''
hex\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from wavelet-trace" -f -a "trace" -d 'Show the wavelet trace for a PE'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l color -d 'The color to draw [default: each that is routed]' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l svg -d 'Also write the map as a picture' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from map" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l ident -d 'The wavelet\'s identifier in hex, as sim.log and --json give it' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l cycle -d 'The cycle at which it landed on the selected PE' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l color -d 'Its color' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l fmt -d 'Display format' -r -f -a "i16\t''
f16\t''
f32\t''
i16\,f16\t''
hex\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from follow" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l uthread -d 'Microthread to filter by' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l task -d 'Task to filter by' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from profile" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from stops" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l artifact_dir -l artifact-dir -d 'The folder with the ELF files and the simulator\'s output' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l x -d 'X coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l y -d 'Y coordinate of a PE on the fabric' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l rect -d 'A rectangle of PEs, in place of --x and --y' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l html -d 'Also write the answer as one self-contained web page' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l from -d 'Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]' -r -f -a "ctf\t''
log\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -s o -l out -d 'The file to write, in the Trace Event Format (JSON)' -r -F
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l json -d 'Write JSON'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -l redact -d 'Leave source text, folders, and user and host names out of the page'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand wse; and __fish_seen_subcommand_from perfetto" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand dap" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand mcp" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand library" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand veorun" -l ve-ranks -d 'Run under gdb only the VE processes of these ranks, such as 0,4-7' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand veorun" -l ve-cards -d 'Run under gdb only the VE processes on these cards' -r
complete -c wavetrap -n "__fish_wavetrap_using_subcommand veorun" -l ve-terminal -d 'Give each of those a gdb prompt in its own window or pane' -r -f -a "xterm\t''
tmux\t''"
complete -c wavetrap -n "__fish_wavetrap_using_subcommand veorun" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand completions" -s h -l help -d 'Print help'
complete -c wavetrap -n "__fish_wavetrap_using_subcommand man-pages" -s h -l help -d 'Print help'
