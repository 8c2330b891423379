// Traversal of a box of bins in a periodic cell, for neighbour searches on the host and on a device.
#pragma once

#include <algorithm>

#include "core/portable.hpp"
#include "ewaldine/cell.hpp"

namespace ewaldine {

/// Calls visit(begin_bin, end_bin, image) for each run in a box of bins, in x, y, z order. A run is a range of bins
/// along z within one periodic image, and bin (x, y, z) has the index (x * bins[1] + y) * bins[2] + z.
///
/// The box starts at bin `first` of the image `first_image`, with 0 <= first < bins. It spans `count` bins, which may
/// exceed `bins`. The caller chooses how to represent an image: advance(image, axis) moves it one cell along `axis`.
template <class Image, class Advance, class Visit>
EWALDINE_HD void for_each_bin_run(const Int3& bins, const Int3& first, const Int3& count, const Image& first_image,
                                  const Advance& advance, const Visit& visit) {
    Image plane_image = first_image;
    for (int x = first[0], remaining_x = count[0]; remaining_x-- > 0;) {
        Image row_image = plane_image;
        for (int y = first[1], remaining_y = count[1]; remaining_y-- > 0;) {
            const int row = (x * bins[1] + y) * bins[2];
            Image image = row_image;
            for (int z = first[2], remaining_z = count[2]; remaining_z > 0; remaining_z -= bins[2] - z, z = 0) {
                visit(row + z, row + std::min(z + remaining_z, bins[2]), image);
                advance(image, 2);
            }
            if (++y == bins[1]) y = 0, advance(row_image, 1);
        }
        if (++x == bins[0]) x = 0, advance(plane_image, 0);
    }
}

}  // namespace ewaldine
