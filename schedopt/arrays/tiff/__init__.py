"""TIFF, by tifffile and imagecodecs: plain, BigTIFF, GeoTIFF, ImageJ and OME-TIFF."""
