//! The clock by which expired entries are deleted.
//!
//! Deleting cannot be undone. So when the wall clock jumps forward, this clock goes on from the
//! time it had, and follows only once the jump has stood for a while.

use nix::time::{ClockId, clock_gettime};

use super::time;

/// While the updater runs, the wall clock may drift this many seconds without being doubted.
const DRIFT: i64 = 60;
/// A pause of this many seconds between two runs is an ordinary restart or reboot.
const ORDINARY_PAUSE: i64 = 600;
const DAY: i64 = 24 * 3600;

/// The two clocks of the system at one moment, in seconds.
#[derive(Clone, Copy)]
struct Moment {
    wall: i64,
    uptime: i64,
}

impl Moment {
    fn now() -> Self {
        Self {
            wall: time::now() as i64,
            uptime: clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| time.tv_sec()),
        }
    }
}

/// Why the wall clock is not believed, and since which uptime.
#[derive(Clone, Copy)]
enum Doubt {
    /// It jumped while the updater ran.
    Jump { since: i64 },
    /// It is far from where the last run left it. That may well be true downtime.
    Pause { since: i64 },
}

/// See the module's description.
pub struct PurgeClock {
    /// The time that is believed, less the uptime.
    offset: i64,
    doubt: Option<Doubt>,
}

impl PurgeClock {
    /// Starts from what [`PurgeClock::believed`] last gave in the run before, if there was one.
    pub fn resume(saved: Option<u64>) -> Self {
        Self::resume_at(saved, Moment::now())
    }

    fn resume_at(saved: Option<u64>, moment: Moment) -> Self {
        let saved = saved.map_or(moment.wall, |saved| saved as i64);
        let pause = moment.wall - saved;
        if pause.abs() <= ORDINARY_PAUSE {
            return Self {
                offset: moment.wall - moment.uptime,
                doubt: None,
            };
        }
        log::info!(
            "the clock has moved by {pause} seconds since the last run; in case it is wrong, \
             expired entries are deleted late for as long again, and at most for a day"
        );
        Self {
            offset: saved - moment.uptime,
            doubt: Some(Doubt::Pause {
                since: moment.uptime,
            }),
        }
    }

    /// An entry that has expired by this time may be deleted.
    pub fn now(&mut self) -> u64 {
        self.at(Moment::now())
    }

    /// How many seconds this clock is behind the wall clock.
    pub fn delay(&mut self) -> u64 {
        let moment = Moment::now();
        moment.wall as u64 - self.at(moment)
    }

    /// The time to save for the next run. Unlike [`PurgeClock::now`], it does not follow a wall
    /// clock that has jumped back.
    pub fn believed(&self) -> u64 {
        (Moment::now().uptime + self.offset).max(0) as u64
    }

    fn at(&mut self, moment: Moment) -> u64 {
        let believed = moment.uptime + self.offset;
        let jump = moment.wall - believed;
        if jump.abs() > DRIFT {
            let doubt = self.doubt.get_or_insert_with(|| {
                log::warn!(
                    "the clock has jumped by {jump} seconds; for a day, no entry is deleted on its word alone"
                );
                Doubt::Jump {
                    since: moment.uptime,
                }
            });
            let doubted_until = match *doubt {
                Doubt::Jump { since } => since + DAY,
                Doubt::Pause { since } => since + jump.abs().min(DAY),
            };
            if moment.uptime < doubted_until {
                return moment.wall.min(believed).max(0) as u64;
            }
        }
        self.offset = moment.wall - moment.uptime;
        self.doubt = None;
        moment.wall as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: i64 = 1_800_000_000;

    /// How far past the saved time the purge clock is, when the wall clock is `wall` past it.
    fn read(clock: &mut PurgeClock, wall: i64, uptime: i64) -> i64 {
        let wall = SAVED + wall;
        clock.at(Moment { wall, uptime }) as i64 - SAVED
    }

    fn boot(pause: i64) -> PurgeClock {
        let wall = SAVED + pause;
        PurgeClock::resume_at(Some(SAVED as u64), Moment { wall, uptime: 0 })
    }

    #[test]
    fn an_ordinary_reboot_is_believed_at_once() {
        assert_eq!(read(&mut boot(300), 301, 1), 301);
    }

    #[test]
    fn a_long_pause_is_doubted_for_as_long_again_and_at_most_for_a_day() {
        for (pause, doubted_for) in [(3600, 3600), (400 * DAY, DAY)] {
            let mut clock = boot(pause);
            let last = doubted_for - 1;
            assert_eq!(read(&mut clock, pause + last, last), last);
            let wall = pause + doubted_for;
            assert_eq!(read(&mut clock, wall, doubted_for), wall);
        }
    }

    #[test]
    fn a_wrong_clock_that_is_set_right_is_believed_again() {
        for pause in [400 * DAY, -400 * DAY] {
            let mut clock = boot(pause);
            assert!(read(&mut clock, pause + 5, 5) <= 5);
            assert_eq!(read(&mut clock, 40, 10), 40);
        }
    }

    #[test]
    fn a_jump_while_running_is_doubted_for_a_day() {
        let mut clock = boot(0);
        assert_eq!(read(&mut clock, 3600, 0), 0);
        assert_eq!(read(&mut clock, 3600 + DAY - 1, DAY - 1), DAY - 1);
        assert_eq!(read(&mut clock, 3600 + DAY, DAY), 3600 + DAY);
    }
}
