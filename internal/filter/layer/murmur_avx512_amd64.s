//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// The 128-bit murmur3 of eight items at once, one in each lane of an AVX-512 register.
//
// A step takes 32 bytes of each item. Its loads are masked, so they read nothing outside the
// item and pad it with zeros, and mixing in a word of zero changes nothing. Registers:
//
//	R8, R10 the headers of items 0 and 4    BX the stride    R11 three strides
//	R9 the items left    DI the next hash    SI the step's offset in the items
//	Z16 the lengths    Z17 the bytes left of each    Z18, Z19 the hashes' A and B

DATA wide<>+0(SB)/8, $0x87c37b91114253d5
DATA wide<>+8(SB)/8, $0x4cf5ad432745937f
DATA wide<>+16(SB)/8, $0xff51afd7ed558ccd
DATA wide<>+24(SB)/8, $0xc4ceb9fe1a85ec53
DATA wide<>+32(SB)/8, $0x52dce729
DATA wide<>+40(SB)/8, $0x38495ab5
DATA wide<>+48(SB)/8, $16
DATA wide<>+56(SB)/8, $32
DATA wide<>+64(SB)/8, $0x0b030a0209010800 // the lanes of A and B that make the first four hashes
DATA wide<>+72(SB)/8, $0x0f070e060d050c04
GLOBL wide<>(SB), RODATA|NOPTR, $80

#define C1 Z20
#define C2 Z21
#define SIXTEEN Z26
#define THIRTY_TWO Z27
#define ONES Z30
#define ZEROS Z31

#define LENGTHS(headers, low, high, into) \
	VMOVQ       8(headers), low                \
	VMOVQ       8(headers)(BX*2), high         \
	VPINSRQ     $1, 8(headers)(BX*1), low, low \
	VPINSRQ     $1, 8(headers)(R11*1), high, high \
	VINSERTI128 $1, high, into, into

#define LOAD(header, item, into) \
	MOVQ       header, AX         \
	KMOVD      (4*item)(SP), K1   \
	VMOVDQU8.Z (AX)(SI*1), K1, into

// MIX takes in two words. Only lanes in whole have a whole block, and the others a tail.
#define MIX(first, second, whole) \
	VPMULLQ C1, first, first       \
	VPMULLQ C2, second, second     \
	VPROLQ  $31, first, first      \
	VPROLQ  $33, second, second    \
	VPMULLQ C2, first, first       \
	VPMULLQ C1, second, second     \
	VPXORQ  first, Z18, Z18        \
	VPROLQ  $27, Z18, first        \
	VPADDQ  Z19, first, first      \
	VPXORQ  second, Z19, Z19       \
	TIMES_FIVE_PLUS(first, Z24, whole, Z18) \
	VPROLQ  $31, Z19, second       \
	VPADDQ  Z18, second, second    \
	TIMES_FIVE_PLUS(second, Z25, whole, Z19)

#define TIMES_FIVE_PLUS(x, constant, lanes, into) \
	VPSLLQ $2, x, Z8       \
	VPADDQ constant, x, x  \
	VPADDQ Z8, x, lanes, into

#define XORSHIFT(h) \
	VPSRLQ $33, h, Z8 \
	VPXORQ Z8, h, h

#define AVALANCHE(h) \
	XORSHIFT(h)       \
	VPMULLQ Z22, h, h \
	XORSHIFT(h)       \
	VPMULLQ Z23, h, h \
	XORSHIFT(h)

#define PREFETCH(item) \
	MULXQ      (Hash__size*item+Hash_A)(DI), CX, AX \
	SHLQ       $6, AX                               \
	PREFETCHT0 (R12)(AX*1)

TEXT ·sumRunAVX512(SB), NOSPLIT, $32-48
	MOVQ bitmap+0(FP), R12
	MOVQ span+8(FP), DX
	MOVQ items+16(FP), R8
	MOVQ stride+24(FP), BX
	MOVQ count+32(FP), R9
	MOVQ run+40(FP), DI
	LEAQ (BX)(BX*2), R11

	VPBROADCASTQ wide<>+0(SB), C1
	VPBROADCASTQ wide<>+8(SB), C2
	VPBROADCASTQ wide<>+16(SB), Z22
	VPBROADCASTQ wide<>+24(SB), Z23
	VPBROADCASTQ wide<>+32(SB), Z24
	VPBROADCASTQ wide<>+40(SB), Z25
	VPBROADCASTQ wide<>+48(SB), SIXTEEN
	VPBROADCASTQ wide<>+56(SB), THIRTY_TWO
	VPMOVZXBQ    wide<>+64(SB), Z28
	VPMOVZXBQ    wide<>+72(SB), Z29
	VPXORQ       ZEROS, ZEROS, ZEROS
	VPTERNLOGQ   $0xff, ZEROS, ZEROS, ONES

eight:
	LEAQ         (R8)(BX*4), R10
	LENGTHS(R8, X0, X1, Y0)
	LENGTHS(R10, X2, X3, Y2)
	VINSERTI64X4 $1, Y2, Z0, Z16
	VMOVDQA64    Z16, Z17
	VPXORQ       Z18, Z18, Z18
	VPXORQ       Z19, Z19, Z19
	XORL         SI, SI

step:
	// A mask for each item, with a bit for each byte that it has left.
	VPSLLVQ Z17, ONES, Z0
	VPXORQ  ONES, Z0, Z0
	VPMOVQD Z0, Y0
	VMOVDQU Y0, (SP)
	LOAD((R8), 0, Y0)
	LOAD((R8)(BX*1), 1, Y1)
	LOAD((R8)(BX*2), 2, Y2)
	LOAD((R8)(R11*1), 3, Y3)
	LOAD((R10), 4, Y4)
	LOAD((R10)(BX*1), 5, Y5)
	LOAD((R10)(BX*2), 6, Y6)
	LOAD((R10)(R11*1), 7, Y7)

	// From four words of each item to word 0, 1, 2 and 3 of all items, in Z0 to Z3.
	VINSERTI64X4 $1, Y2, Z0, Z0
	VINSERTI64X4 $1, Y3, Z1, Z1
	VINSERTI64X4 $1, Y6, Z4, Z2
	VINSERTI64X4 $1, Y7, Z5, Z3
	VPUNPCKLQDQ  Z1, Z0, Z4
	VPUNPCKLQDQ  Z3, Z2, Z5
	VPUNPCKHQDQ  Z1, Z0, Z6
	VPUNPCKHQDQ  Z3, Z2, Z7
	VSHUFI64X2   $0x88, Z5, Z4, Z0
	VSHUFI64X2   $0x88, Z7, Z6, Z1
	VSHUFI64X2   $0xdd, Z5, Z4, Z2
	VSHUFI64X2   $0xdd, Z7, Z6, Z3

	VPCMPQ $5, SIXTEEN, Z17, K2 // at least
	VPCMPQ $5, THIRTY_TWO, Z17, K3
	MIX(Z0, Z1, K2)
	MIX(Z2, Z3, K3)

	VPCMPGTQ THIRTY_TWO, Z17, K1
	VPSUBQ.Z THIRTY_TWO, Z17, K1, Z17
	ADDQ     $32, SI
	KORTESTB K1, K1
	JNE      step

	VPXORQ    Z16, Z18, Z18
	VPXORQ    Z16, Z19, Z19
	VPADDQ    Z19, Z18, Z18
	VPADDQ    Z18, Z19, Z19
	AVALANCHE(Z18)
	AVALANCHE(Z19)
	VPADDQ    Z19, Z18, Z18
	VPADDQ    Z18, Z19, Z19
	VMOVDQA64 Z18, Z0
	VPERMT2Q  Z19, Z28, Z0
	VPERMT2Q  Z19, Z29, Z18
	VMOVDQU64 Z0, (DI)
	VMOVDQU64 Z18, 64(DI)
	PREFETCH(0)
	PREFETCH(1)
	PREFETCH(2)
	PREFETCH(3)
	PREFETCH(4)
	PREFETCH(5)
	PREFETCH(6)
	PREFETCH(7)

	// The last eight may overlap those before them.
	SUBQ    $8, R9
	JEQ     done
	MOVL    $8, AX
	CMPQ    R9, AX
	CMOVQLT R9, AX
	SUBQ    AX, R9
	ADDQ    $8, R9
	IMUL3Q  $Hash__size, AX, CX
	ADDQ    CX, DI
	IMULQ   BX, AX
	ADDQ    AX, R8
	JMP     eight

done:
	VZEROUPPER
	RET
