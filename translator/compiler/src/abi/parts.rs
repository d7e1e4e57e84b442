//! Cuts a grid that cannot be dispatched at once into boxes of blocks.

/// One dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The block that its first workgroup runs.
    pub first_block: [u32; 3],
    /// Its workgroups.
    pub extent: [u32; 3],
}

/// The extent of the largest part that has at most `most_blocks`, and that HIP accepts: along each
/// axis it counts threads in 32 bits.
pub fn largest(grid: [u32; 3], block: [u32; 3], mut most_blocks: u64) -> [u32; 3] {
    [0, 1, 2].map(|axis| {
        let extent = grid[axis].min(u32::MAX / block[axis].max(1));
        let extent = most_blocks.min(extent.into()).max(1);
        most_blocks /= extent;
        extent as u32
    })
}

/// The parts of a grid, in the order of their first blocks.
pub fn cut(grid: [u32; 3], largest: [u32; 3]) -> impl Iterator<Item = Part> {
    let starts = move |axis: usize| (0..grid[axis]).step_by(largest[axis] as usize);
    let plane = move |z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z]));
    starts(2).flat_map(plane).map(move |first_block| Part {
        first_block,
        extent: [0, 1, 2].map(|axis| largest[axis].min(grid[axis] - first_block[axis])),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn cudas_widest_grid_is_cut_to_what_hip_counts() {
        let grid = [i32::MAX as u32, 1, 1];
        let mut next = 0;
        for part in cut(grid, largest(grid, [1024, 1, 1], u64::MAX)) {
            assert_eq!(part.first_block, [next, 0, 0]);
            assert!(part.extent[0].checked_mul(1024).is_some());
            next += part.extent[0];
        }
        assert_eq!(next, grid[0]);
    }

    #[test]
    fn bounded_parts_hold_each_block_once() {
        let grid = [7, 5, 3];
        for most in 1..120 {
            let mut seen = HashSet::new();
            for part in cut(grid, largest(grid, [32, 1, 1], most)) {
                let ([x, y, z], [width, height, depth]) = (part.first_block, part.extent);
                assert!(u64::from(width * height * depth) <= most);
                for n in 0..width * height * depth {
                    let block = [
                        x + n % width,
                        y + n / width % height,
                        z + n / width / height,
                    ];
                    assert!(block.iter().zip(grid).all(|(&index, end)| index < end));
                    assert!(seen.insert(block));
                }
            }
            assert_eq!(seen.len(), 7 * 5 * 3);
        }
    }
}
