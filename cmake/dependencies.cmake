find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp)  # its name before version 0.8
  add_library(yaml-cpp ALIAS yaml-cpp::yaml-cpp)
endif()

find_package(PkgConfig REQUIRED)

# Gives PkgConfig::NAME, of the modules after it. pkg-config is asked at every configure, because
# from CMake's cache an -isystem flag comes back in another place, and the changed commands would
# rebuild everything.
function(larder_package name)
  unset(${name}_FOUND CACHE)
  pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${ARGN})
endfunction()

larder_package(crypto libcrypto)
larder_package(curl libcurl)
larder_package(edit libedit)
larder_package(exif libexif)
larder_package(hwloc hwloc>=2.5)
larder_package(onig oniguruma>=6.9.5)
larder_package(protobuf protobuf-lite>=3.15)
larder_package(seccomp libseccomp)
larder_package(sndfile sndfile>=1.1)  # the first to read MP3
larder_package(soxr soxr)
larder_package(ssl libssl)
larder_package(systemd libsystemd)
larder_package(uring liburing)
larder_package(utf8proc libutf8proc)
larder_package(webp libwebpdemux libwebp)
larder_package(xxhash libxxhash)
larder_package(zmq libzmq)

find_path(KISSFFT_HEADERS kissfft/kissfft.hh REQUIRED)  # a template, with nothing to link
find_program(PROTOC protoc REQUIRED)
