# -O3 vectorises the resizing.
larder_library(gateway_media OPTIMISE -O3 USES larder_base
               PRIVATE larder_kernels GIF::GIF JPEG::JPEG PNG::PNG PkgConfig::exif PkgConfig::seccomp
                       PkgConfig::sndfile PkgConfig::soxr PkgConfig::webp)
target_include_directories(larder_gateway_media SYSTEM PRIVATE ${KISSFFT_HEADERS})
string(COMPARE NOTEQUAL "${LARDER_SANITIZE}" "" is_sanitized)
target_compile_definitions(larder_gateway_media PRIVATE LARDER_SANITIZED=${is_sanitized})
