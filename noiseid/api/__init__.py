"""The public interface: accepts paths, frames and graphs, and delegates."""
