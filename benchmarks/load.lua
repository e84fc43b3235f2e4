-- wrk script: sends the requests of a file in turn, numbering each, so that none is a repeat.
-- Arguments: the file (requests separated by NUL, each with #COUNT#--- where a number goes) and the first number.

local pieces, at, number = {}, 0, 0

function init(args)
  local file = assert(io.open(args[1], 'rb'))
  for text in file:read('*a'):gmatch('[^%z]+') do
    local parts, from = {}, 1
    while true do
      local first, last = text:find('#COUNT#---', from, true)
      parts[#parts + 1] = text:sub(from, first and first - 1)
      if not first then break end
      from = last + 1
    end
    pieces[#pieces + 1] = parts
  end
  number = tonumber(args[2])
end

function request()
  at, number = at % #pieces + 1, number + 1
  return table.concat(pieces[at], string.format('%d', number))
end

function done(summary)
  local e = summary.errors
  io.write(string.format('RESULT %d %d %d\n', summary.requests, summary.duration, e.status + e.connect + e.read + e.write))
end
