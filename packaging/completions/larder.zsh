#compdef larder

local -a before=("${(@)words[2,CURRENT-1]}") lines described
if [[ $PREFIX == --*=* ]]; then
  before+=(${PREFIX%%=*})
  compset -P 1 '*='
fi
lines=(${(f)"$('@share@/candidates' ${~words[1]} $before)"})
if (($lines[(Ie):files])) && [[ $PREFIX != -* ]]; then
  _files
else
  lines=(${${lines:#:files}//:/\\:})
  described=(${${lines/%$'\t'}/$'\t'/:})
  _describe larder described
fi
