// Aborts by a panic, when it is built with panic=abort.
#[inline(never)]
fn pick(values: &[u32], index: usize) -> u32 {
    values[index]
}

#[inline(never)]
fn give_up() {
    panic!("no shard is left");
}

fn main() {
    let count = std::env::args().count();
    if count > 1 {
        give_up();
    }
    println!("{}", pick(&vec![1; count], count + 4));
}
