# Run at install time, when the prefix is known: `cmake --install --prefix` may change it.
# Each file of units/ becomes two units, the instance `default`'s under the plain name and a
# template for the others. A file of parts/ is text that several of them share.

set(here ${CMAKE_CURRENT_LIST_DIR})
set(unit_folder ${CMAKE_INSTALL_PREFIX}/lib/systemd/system)

function(install_units name at listen)
  set(arguments "--config ${etc}/${name}.yaml --instance ${name}")
  string(REPLACE :8080 :7700 worker_listen "${listen}")
  file(GLOB parts ${here}/parts/*.conf)
  foreach(part IN LISTS parts)
    cmake_path(GET part STEM variable)
    file(READ ${part} text)
    string(STRIP "${text}" text)
    string(CONFIGURE "${text}" ${variable} @ONLY)
  endforeach()
  file(GLOB units RELATIVE ${here}/units ${here}/units/*)
  foreach(unit IN LISTS units)
    string(REPLACE "%i." "." installed "${at}.")
    string(REPLACE "." "${installed}" installed ${unit})
    install_configured(${here}/units/${unit} ${unit_folder}/${installed})
  endforeach()
endfunction()

install_units(default "" "ListenStream=127.0.0.1:8080")
install_units(%i @%i "# Each instance needs a ListenStream= of its own, in a drop-in.")
install_configured(${here}/larder.slice ${unit_folder}/larder.slice)

# Masked, or larder@default.target would share its folder and segments with larder.target.
file(CREATE_LINK /dev/null ${staging}/larder-cache@default.service SYMBOLIC)
file(INSTALL ${staging}/larder-cache@default.service DESTINATION ${unit_folder})

install_configured(${here}/larder.sysusers ${CMAKE_INSTALL_PREFIX}/lib/sysusers.d/larder.conf)
install_configured(${here}/larder-setup ${CMAKE_INSTALL_PREFIX}/sbin/larder-setup)
install_configured(${here}/larder-upgrade ${CMAKE_INSTALL_PREFIX}/sbin/larder-upgrade)

install_configured(${here}/network.conf ${share}/network.conf)

set(name %i)
install_configured(${here}/settings.yaml ${share}/settings.yaml)
if(NOT EXISTS $ENV{DESTDIR}${etc}/default.yaml)
  set(name default)
  install_configured(${here}/settings.yaml ${etc}/default.yaml)
endif()
