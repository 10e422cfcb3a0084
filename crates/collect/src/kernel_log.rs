//! The kernel's recent messages, where users may read them.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

/// The lines of the last `age` that hold one of `words`, as `dmesg` prints them.
pub fn kernel_log(age: Duration, words: &[&str]) -> Option<String> {
    let uptime: f64 = crate::procfs::text("/proc/uptime")?.split(' ').next()?.parse().ok()?;
    let mut log =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    let (mut buffer, mut lines) = (vec![0; 8192], String::new());
    // A kernel in trouble may write as fast as we read.
    for _ in 0..1_000_000 {
        match log.read(&mut buffer) {
            Ok(size @ 1..) => {
                let record = String::from_utf8_lossy(&buffer[..size]);
                lines.extend(line(&record, uptime - age.as_secs_f64(), words));
            }
            // Records were overwritten, and the next read starts after them.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => break,
        }
    }
    Some(lines)
}

/// A record is `priority,sequence,microseconds,flags;text`, and further lines for programs.
fn line(record: &str, since: f64, words: &[&str]) -> Option<String> {
    let (head, text) = record.lines().next()?.split_once(';')?;
    let time = head.split(',').nth(2)?.parse::<u64>().ok()? as f64 / 1e6;
    let is_wanted = time >= since && words.iter().any(|word| text.contains(word));
    is_wanted.then(|| format!("[{time:12.6}] {text}\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_new_lines_of_a_device_are_kept() {
        let record = "4,901,75250000,-;NVRM: Xid (PCI:0000:18:00): 79\n DEVICE=+pci:0000:18:00.0\n";
        let kept = |since, word| super::line(record, since, &[word]);
        assert_eq!(kept(70.0, "NVRM").unwrap(), "[   75.250000] NVRM: Xid (PCI:0000:18:00): 79\n");
        assert_eq!((kept(80.0, "NVRM"), kept(70.0, "DEVICE")), (None, None));
    }
}
