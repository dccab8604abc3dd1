fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["checkpoint.proto", "store.proto"], ["proto"])?;
    let generator = tonic_prost_build::configure().bytes(".").btree_map(".");
    Ok(generator.compile_fds(files)?)
}
