//! Randomness from the operating system, for ids, keys and nonces.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has no random numbers");
    bytes
}

/// `N` random bytes as hexadecimal digits.
pub fn hex<const N: usize>() -> String {
    hex::encode(bytes::<N>())
}
