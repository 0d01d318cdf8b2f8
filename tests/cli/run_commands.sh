#!/usr/bin/env bash
# Runs every subcommand on valid and invalid input and checks its exit code and output. It needs no
# Python, so it also runs in the sanitizer builds. Usage: run_commands.sh PROGRAM REACTOR.csv
set -euo pipefail
program=$(realpath "$1")
reactor=$(realpath "$2")
seeds=$(realpath "$(dirname "$0")/../fuzz/seeds")
working_directory=$(mktemp -d)
trap 'rm -rf "$working_directory"' EXIT
cd "$working_directory"
# The default exit code of a sanitizer, 1, is also one of the command's own.
export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99 TSAN_OPTIONS=exitcode=99

# expect_result EXIT_CODE PATTERN ARGUMENT... searches standard output and error for PATTERN.
expect_result() {
  local exit_code=0
  "$program" "${@:3}" >output.txt 2>&1 || exit_code=$?
  if ((exit_code != $1)) || { [ -n "$2" ] && ! grep -aq -e "$2" output.txt; }; then
    echo "difftree ${*:3}: expected exit code $1 and '$2', got exit code $exit_code and:"
    cat output.txt
    exit 1
  fi
}

head -n 61 "$reactor" >data.csv
awk -F, 'NR == 1 { print "temperature,feed,grade"; next }
         { print $1 "," $3 "," ($3 < 1.5 ? "low" : "high") }' data.csv >classes.csv
tr ',.' ';,' <data.csv | iconv -f utf-8 -t utf-16 >utf16.csv
awk -F, 'NR == 1 { print "fluid,site,feed,A,B"; next }
         { print (NR % 3 ? "R290" : "R717") ",s" NR % 18 "," $3 "," \
                 ($3 > 2.5 ? "," : (NR % 7 ? $4 : "") "," $5) }' data.csv >mixed.csv
{ cat data.csv; echo 'Total,1,2,3,4,5'; } >total.csv
{ cat data.csv; echo '1,"2'; } >quote.csv

expect_result 0 difftree --version
expect_result 0 Example fit --help
expect_result 2 sobolev
expect_result 2 unknown unknown

inputs=(--inputs temperature,residence,feed)
expect_result 0 held_out_rmse fit data.csv --target A,B,C --binaries 2 -o auto.json --json
expect_result 0 reached_time_limit fit data.csv --target A,B,C --time-limit 0 -o limited.json --json
expect_result 0 RMSE fit data.csv "${inputs[@]}" --target B --model cart -o cart.json
expect_result 0 RMSE fit data.csv "${inputs[@]}" --target B --model soft --depth 2 --epochs 3 -o soft.json
expect_result 0 RMSE fit data.csv --inputs feed --target B --model smoother -o smoother.json
expect_result 0 Classes fit classes.csv --target grade --model classifier --depth 1 --epochs 3 -o classes.json
expect_result 0 '"kind"' fit utf16.csv --encoding utf-16 --target A,B,C --model cart -o -
expect_result 2 --encoding fit utf16.csv --target A,B,C -o invalid.json
expect_result 2 --inputs fit "$reactor" --target B -o invalid.json
expect_result 2 'line 62' fit total.csv --target A,B,C -o invalid.json
expect_result 2 'line 62' fit quote.csv --target A,B,C -o invalid.json
expect_result 2 "no column 'D'" fit data.csv --target D -o invalid.json
expect_result 2 'does not apply' fit data.csv --target A,B,C --depth 2 -o invalid.json
expect_result 2 missing/ fit data.csv --target A,B,C -o missing/invalid.json
[ ! -e invalid.json ]
head -c 200 auto.json >truncated.json

expect_result 0 'Failed runs' fit mixed.csv --target A,B --binaries 1 -o mixed.json
expect_result 0 failure_probability predict mixed.json mixed.csv --interval 0.5
expect_result 0 "'fluid' = 'R717'" certify mixed.json --bound fluid=R717
expect_result 0 'total Sobol index' info mixed.json
expect_result 0 '"classes"' info classes.json --json
expect_result 2 "no level 'R32'" info mixed.json --bound fluid=R32

expect_result 0 B_lo predict auto.json data.csv --interval 0.5
expect_result 0 '"data"' predict soft.json - --json <data.csv
expect_result 0 p_high predict classes.json classes.csv
expect_result 2 --interval predict auto.json data.csv --interval 2
expect_result 2 JSON predict truncated.json data.csv

expect_result 0 optimal optimize auto.json --maximize B --subject-to 'C <= 1'
expect_result 0 '"optimal"' optimize cart.json --minimize B --bound feed=1:2 --json
expect_result 0 'shadow price' optimize auto.json --maximize 'B / feed' --subject-to 'C <= 0.3' --confidence 0.8
expect_result 0 residence pareto auto.json --maximize B --minimize C --points 4 --integer feed
expect_result 2 'is undefined' optimize auto.json --maximize 'log(B - 1000)'
expect_result 3 infeasible optimize auto.json --maximize B --subject-to 'B >= 1000'
expect_result 2 error optimize auto.json --maximize 'B +'
expect_result 2 --bound optimize auto.json --maximize B --bound feed=1:x

expect_result 0 lipschitz_upper certify auto.json --json
expect_result 0 jump certify cart.json --norm inf
expect_result 2 --input-error certify auto.json --input-error -1
printf 'x,y\n0,0\n1,2\n2,1\n3,3\n4,4\n' >five.csv
expect_result 0 '' fit five.csv --target y --inputs x --require 'dy/dx >= 0' -o monotone.json
expect_result 0 holds verify monotone.json
expect_result 3 counterexample verify monotone.json --require 'y <= 1' --json
expect_result 2 contradict fit five.csv --target y --inputs x --require 'y >= 2' --require 'y <= 1' -o none.json
expect_result 2 'cannot meet' fit five.csv --target y --inputs x --model cart --require 'y >= 0' -o none.json

for source in lightgbm/linear_leaves.txt xgboost/poisson.json xgboost/poisson.ubj; do
  expect_result 0 'Imported 2 trees' import "$seeds/$source" --target cost -o trees.json
  expect_result 0 Pt optimize trees.json --maximize cost --bound flow=0:1
  expect_result 0 jumps certify trees.json --bound flow=0:1
  expect_result 0 '' export trees.json --maximize cost --bound flow=0:1 -o trees.lp
done
expect_result 2 'neither a LightGBM' import data.csv -o trees.json

for format in lp mps; do expect_result 0 '' export auto.json --maximize B -o "model.$format"; done
for format in h onnx json; do expect_result 0 '' export cart.json -o "model.$format"; done
for format in lp mps h json; do [ -s "model.$format" ]; done
expect_result 2 --format export auto.json -o model.txt

for name in auto cart; do expect_result 0 '</html>' report "$name.json" data.csv -o -; done
expect_result 0 'Nearest runs' report auto.json data.csv --maximize B --subject-to 'C <= 1' -o -
expect_result 0 'Pareto front' report auto.json data.csv --maximize B --minimize C --points 3 -o -
expect_result 0 Wrote report classes.json classes.csv -o report.html
expect_result 2 "'pressure'" report auto.json data.csv --slice pressure -o report.html

expect_result 0 '"passed":true' sobolev data.csv --x feed --y B -o study --json
expect_result 2 "no column 'tmax'" sobolev data.csv --x feed --y tmax -o study

problem=(--input x=0:1 --input n=1..3 --input kind=a,b --minimize y)
expect_result 0 'x,n,kind' suggest "${problem[@]}" --runs 4
expect_result 0 max_runs run runs.csv "${problem[@]}" --max-runs 8 --jobs 2 --report runs.html \
  -- echo '{"y": {x}, "z": {n}, "label": "{kind}"}'
expect_result 0 '"runs"' suggest runs.csv "${problem[@]}" --json
expect_result 1 'exit status 1' run failed.csv --input x=0:1 --minimize y -- false '{x}'
expect_result 2 --input suggest --input x=1:2:3
