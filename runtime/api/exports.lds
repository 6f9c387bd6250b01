{
  global: qatc_*;
  local: *;
};
