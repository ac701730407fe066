//! A rule of your own: send `rm` to `trash-put`, but only if it has at most ten targets and all are known.
//!
//!     cargo run --example swap_rm -- 'cd src && rm *.rs'

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "sudo rm Cargo.*".into());
    let line = reprieve::Line::parse(&text, &std::env::current_dir()?)?;
    for call in line.calls_of("rm") {
        for target in call.targets(10)? {
            println!("target: {}", target.display());
        }
    }
    println!("runs as: {}", line.substitute("rm", "trash-put")?);
    Ok(())
}
