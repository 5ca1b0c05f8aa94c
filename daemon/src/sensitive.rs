//! Which files hold secrets, and so go into neither a checkpoint nor an artifact.

/// Whether a regular file's name says that it holds a secret.
pub fn is_secret(name: &[u8]) -> bool {
    const SAMPLES: [&[u8]; 5] = [b"example", b"sample", b"template", b"dist", b"defaults"];
    match name.strip_prefix(b".env.") {
        Some(rest) => !rest.split(|&byte| byte == b'.').any(|part| SAMPLES.contains(&part)),
        None => matches!(name, b".env" | b"id_rsa" | b"id_dsa" | b"id_ecdsa" | b"id_ed25519"),
    }
}

/// Whether a file is a private key. Source code that merely quotes one is not.
pub fn is_private_key(name: &[u8], content: &[u8]) -> bool {
    let opens_key = |line: &[u8]| {
        let line = line.trim_ascii();
        line.starts_with(b"-----BEGIN ")
            && (line.ends_with(b"PRIVATE KEY-----") || line.ends_with(b"PRIVATE KEY BLOCK-----"))
    };
    // In a bundle, the key may follow its certificates.
    let lines = if name.ends_with(b".pem") || name.ends_with(b".key") { usize::MAX } else { 1 };
    content.split(|&byte| byte == b'\n').take(lines).any(opens_key)
}
