// Two threads take a Mutex and an RwLock in both orders. With an argument, the holder of the Mutex is only slow.
use std::sync::{Barrier, Condvar, Mutex, RwLock};
use std::thread;
use std::time::Duration;

static ACCOUNTS: Mutex<u32> = Mutex::new(0);
static RATES: RwLock<u32> = RwLock::new(0);
static JOBS: Mutex<u32> = Mutex::new(0);
static HAS_JOB: Condvar = Condvar::new();

#[inline(never)]
fn transfer(both_have_one: &Barrier, is_slow: bool) {
    let mut accounts = ACCOUNTS.lock().unwrap();
    both_have_one.wait();
    if is_slow {
        thread::sleep(Duration::from_secs(1000));
    }
    *accounts += *RATES.read().unwrap();
}

#[inline(never)]
fn revalue(both_have_one: &Barrier) {
    let mut rates = RATES.write().unwrap();
    both_have_one.wait();
    *rates += *ACCOUNTS.lock().unwrap();
}

fn main() {
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let both_have_one: &Barrier = Box::leak(Box::new(Barrier::new(2)));
    thread::spawn(|| drop(HAS_JOB.wait_while(JOBS.lock().unwrap(), |jobs| *jobs == 0)));
    thread::spawn(move || transfer(both_have_one, std::env::args().count() > 1));
    thread::spawn(move || revalue(both_have_one)).join().unwrap();
}
